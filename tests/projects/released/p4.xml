<annotation><filename>p4.png</filename><object><name>dog</name><bndbox><xmin>4</xmin><ymin>3</ymin><xmax>21</xmax><ymax>28</ymax></bndbox></object></annotation>
