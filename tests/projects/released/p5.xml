<annotation><filename>p5.png</filename><object><name>owl</name><bndbox><xmin>5</xmin><ymin>3</ymin><xmax>21</xmax><ymax>30</ymax></bndbox></object></annotation>
